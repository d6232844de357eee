"""How one person changed between visits, and the rates of a cohort."""
