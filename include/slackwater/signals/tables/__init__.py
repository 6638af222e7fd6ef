"""The one place that reads tabular files, as people, spreadsheets and publishers save them."""
