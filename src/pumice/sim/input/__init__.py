"""From the files that a user gives to the script of a simulation."""
