"""Small data sets with known classes, for the demo and for following the guides."""
