"""From users' files to token ids on disk, which the C++ trainer maps into memory."""
