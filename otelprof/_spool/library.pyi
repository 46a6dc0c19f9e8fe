PATH: str
