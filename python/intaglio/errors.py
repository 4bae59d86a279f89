"""Every failure raises `Error` or one of its subclasses."""


class Error(Exception):
    """The base of all errors."""


class FileError(Error):
    """A file cannot be read or written, or is damaged."""


class ModelError(Error):
    """A model is invalid, or uses something that is not supported."""


class InputError(Error):
    """The data that was fed does not suit the model."""


class OptionError(Error):
    """An option is unknown, or has a value that it cannot take."""
