"""The classes behind `optim.lr_scheduler`, a file a family."""
