"""What ran where and who waited, kept as a run goes. Comparisons and pages are both made from it."""
