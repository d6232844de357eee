"""What the people of a cohort are called where a table has no word for them."""

NO_GROUP, NO_SITE = "no diagnosis", "not given"
