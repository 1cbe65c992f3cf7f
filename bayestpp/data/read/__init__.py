"""Files and data frames to data sets: `table` finds the columns, `events` makes sequences."""
