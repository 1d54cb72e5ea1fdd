"""The readers of users' files. None of them needs torch.

``tables`` turns a file or a folder into a ``Table`` of cells, and can write its rows back.
``fields`` decides what each column means: a number, a date, a category, a text or an id.
``image_tree`` finds the images below a folder, and ``thumbnails`` decodes them.
"""
