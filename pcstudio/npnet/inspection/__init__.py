"""What the widgets show of NPNet's insides: one module for each widget, with no drawing."""
