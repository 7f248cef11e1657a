"""The methods that ask a fitted estimator why."""


class Explaining:
    pass
