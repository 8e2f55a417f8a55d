"""Jobs over tables: tokenizing, embedding and predicting, in memory, under `datasets` and on Ray."""
