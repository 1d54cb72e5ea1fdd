"""The standard models that ``gradgap check`` trains on a user's data.

``data`` holds the arrays. A ``Pipeline`` turns rows of them into batches, and makes a model, its
optimizer and its errors. There are two: ``features`` for classification and regression, and
``sequences`` for sequence-to-sequence tasks.
"""
