"""Any Gymnasium environment, behind the interface of a native one."""
