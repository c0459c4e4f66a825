"""What every task shares: building, readers of users' files, applying noise, and dataset folders."""
