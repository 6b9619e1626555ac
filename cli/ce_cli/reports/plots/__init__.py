"""The plots that --plot draws with matplotlib, which is imported only when one is drawn."""
