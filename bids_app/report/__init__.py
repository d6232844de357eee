"""The two HTML reports and the methods text, put together from the sections of each subject."""
