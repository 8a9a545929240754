"""From users' files to events.

A folder's way in: `files` finds and hashes each file, `formats` turns it into rows of text,
`layout` matches its header to our columns, `cells` reads them, `table` joins them into records,
`folder` makes events of those, `matching` finds the rows that the ledger has `held`, and `batch`
stores what is new. `jsonl` feeds `batch` directly.
"""
