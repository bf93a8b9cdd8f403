# Slicer takes every Python file in this folder for a module. The library and resources are built at the top level.
slicerMacroBuildScriptedModule(NAME BiometricNav SCRIPTS BiometricNav.py WITH_GENERIC_TESTS)
