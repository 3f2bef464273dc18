print 1.0
precision f32  # error: precision
