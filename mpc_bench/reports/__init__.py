"""What people read and look at: tables, pictures and pages."""
