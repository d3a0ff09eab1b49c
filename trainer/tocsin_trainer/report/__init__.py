"""Results for people: the terminal's summaries and the HTML report."""
