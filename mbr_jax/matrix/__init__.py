"""The lazy utility matrix: the one owner of deduplication, memoisation, tiles and the count of pairs."""
