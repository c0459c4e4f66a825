"""What every other part stands on: errors, files, stored records, and the interfaces of tasks and analyses."""
