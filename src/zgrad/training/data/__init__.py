"""From a user's rows or text to what a run trains and validates on."""
