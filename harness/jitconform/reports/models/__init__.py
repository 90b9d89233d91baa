"""The report on a checked model. `building` makes one `ModelSummary`, which the screen, Markdown and page all draw."""
