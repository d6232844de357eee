"""A cohort joins tables of people to the measures of one or more tools."""
