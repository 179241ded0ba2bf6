"""What a study is to compute, from which columns, and how a site's extract is brought to those."""
