"""The Hub: names, faults and pulling, which other packages use; and cards and pushing, which read their files."""
