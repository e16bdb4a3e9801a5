"""Other formats, made from the pages' element trees. Whatever a user named stays text in all of them."""
