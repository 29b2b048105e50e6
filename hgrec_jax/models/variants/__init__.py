"""Our changes to the papers' equations. With its own fields at their defaults, each is its paper's."""
