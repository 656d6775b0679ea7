-- PostgreSQL runs this once, beside the stepwell database that it makes itself.
CREATE DATABASE temporal;
CREATE DATABASE temporal_visibility;
