"""What MkDocs must do differently from a repository browser."""


def on_page_markdown(markdown: str, **_: object) -> str:
    """A browser needs a backslash before a bar in a table's code, and MkDocs would show it."""
    return markdown.replace(r"\|", "|")
