"""The predictive filter: an action passes if a backup plan from it is verified."""
