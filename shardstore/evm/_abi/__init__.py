"""Decoding of any event: `declaration` reads signatures and ABIs, and `codec` plans with `readers`."""
