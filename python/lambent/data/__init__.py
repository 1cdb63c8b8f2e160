"""From users' files to arrays on disk, which the C++ trainer maps into memory."""
