"""The command ``gradgap reproduce``.

``request`` checks what the user asked for, ``plan`` finds what is left to run, ``command`` runs it,
``folder`` stores it, and ``result`` prints it.
"""
