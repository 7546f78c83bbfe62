"""Episodes, the models that they are planned for, and confidence sets."""
