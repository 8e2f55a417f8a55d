"""One head to a file. Every `forward` spells out its columns, since Trainer drops those that it does not name."""
