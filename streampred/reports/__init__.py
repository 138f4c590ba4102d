"""HTML reports from plain tables, and the chart code that they share with the dashboard."""
