"""The choice among sparse columns, at the sites and at the coordinator."""
