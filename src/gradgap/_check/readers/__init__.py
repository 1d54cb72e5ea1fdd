"""The readers of users' files. None of them needs torch.

``tables`` turns a file, a folder or a DataFrame into a ``Table`` of cells, and writes rows back.
``fields`` decides what each column means: a number, a date, a category, a text or an id.
``image_tree`` finds the images below a folder, and ``thumbnails`` decodes them.
``names`` and ``lists`` read what the user types to mean columns, levels and sheets.
"""
