from shoal_cli.main import app

app(prog_name="shoal")
