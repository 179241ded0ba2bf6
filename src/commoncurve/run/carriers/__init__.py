"""Ways to take requests to the rows and bring summaries back."""
