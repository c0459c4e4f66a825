"""Whether two arms really differ. Nothing here needs torch."""
