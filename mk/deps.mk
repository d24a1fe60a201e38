# A rule that needs a package has `need-NAME` as an order-only prerequisite.

need-%:
	@:
