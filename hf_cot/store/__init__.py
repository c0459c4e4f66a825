"""What is on disk or on the Hub: records, scores, folders and their locks, migrations, and pulling."""
