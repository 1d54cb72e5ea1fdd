"""The file handling that several commands share: input streams, images and output folders."""
