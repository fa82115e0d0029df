"""The one way to draw: a Jinja environment, a theme, chart macros, and Markdown escaping."""
