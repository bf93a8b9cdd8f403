"""OpenIGTLink and MRD over sockets."""
