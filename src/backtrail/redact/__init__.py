"""The one redactor, applied before anything is written."""
