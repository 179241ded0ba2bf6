"""A fit in words, tables and figures. Matplotlib and Jinja load only for what needs them."""
