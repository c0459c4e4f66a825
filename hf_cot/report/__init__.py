"""Tables, figures and the HTML page, made from saved results alone."""
