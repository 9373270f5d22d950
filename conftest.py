def pytest_addoption(pluginmanager):
    # Not `pytest_plugins`, which pytest refuses on a remote worker, whose root is elsewhere.
    pluginmanager.import_plugin("failstop.plugin.cases")
